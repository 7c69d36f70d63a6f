"""P2's two-dimensional Minecraft."""
