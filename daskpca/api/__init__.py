"""The estimators and other names that users call."""
