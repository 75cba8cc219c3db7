"""Tune a support vector machine on handwritten digits, over a mixed space. Needs scikit-learn."""

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.svm import SVC

import raypga

train, test, train_labels, test_labels = train_test_split(*load_digits(return_X_y=True), train_size=400, random_state=0)
space = {
    "kernel": raypga.Categorical(["rbf", "poly", "sigmoid"]),
    "C": raypga.Real(1e-2, 1e3, log=True),
    "gamma": raypga.Real(1e-6, 1e-1, log=True),
    "degree": raypga.Integer(1, 5),
}


def compute_accuracy(parameters):
    return cross_val_score(SVC(**parameters), train, train_labels, cv=3).mean()


result = raypga.maximize(compute_accuracy, space, seed=1, max_evaluations=60)

print(result)
print(f"held-out accuracy {SVC(**result.x).fit(train, train_labels).score(test, test_labels):.3f}")
