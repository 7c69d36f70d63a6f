"""Pictures of scores, options, maps and episodes."""
