"""`sotarl collect`: records a dataset."""
