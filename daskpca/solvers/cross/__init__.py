"""The SVD of two fields' cross-covariance. The fields lie side by side in one matrix."""
