"""Where a loop's batches come from: transitions, sequences, whole episodes or a fixed dataset."""
