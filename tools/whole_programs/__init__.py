"""The parts of tools/whole-programs."""
