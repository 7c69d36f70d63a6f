"""What deep learners are made of."""
