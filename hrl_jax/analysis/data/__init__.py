"""Reading a run folder's records, and scoring each seed."""
