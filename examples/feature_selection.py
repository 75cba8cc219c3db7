"""Select a small subset of 30 features that separates malignant from benign tumours. Needs scikit-learn."""

from sklearn.datasets import load_breast_cancer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score, train_test_split

import raypga

data = load_breast_cancer()
train, test, train_labels, test_labels = train_test_split(data.data, data.target, random_state=0)


def score_features(mask):
    if not mask.any():
        return 0.0
    accuracy = cross_val_score(LinearDiscriminantAnalysis(), train[:, mask], train_labels, cv=3).mean()
    return accuracy - 0.005 * mask.sum()  # Each feature costs 0.5 percentage points of accuracy.


def compute_test_accuracy(columns):
    return LinearDiscriminantAnalysis().fit(train[:, columns], train_labels).score(test[:, columns], test_labels)


result = raypga.maximize(score_features, raypga.Binary(30, dtype=bool), seed=1, max_evaluations=300)

print(result)
print(f"kept {result.x.sum()}:", ", ".join(data.feature_names[result.x]))
print(f"held-out accuracy {compute_test_accuracy(result.x):.3f}; with all 30, {compute_test_accuracy(slice(None)):.3f}")
