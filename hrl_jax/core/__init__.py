"""What every other package stands on: settings, errors, random numbers and fast tables."""
