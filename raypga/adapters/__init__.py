"""Convert other libraries' problems to a `Problem`. None of those libraries is imported here."""
