"""Imputation, classification, regression and outlier detection, each over a mixture."""
