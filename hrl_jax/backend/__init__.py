"""All that is particular to a CPU or an accelerator."""
