"""`sotarl report`: from run folders to tables and figures. Nothing here imports torch."""
