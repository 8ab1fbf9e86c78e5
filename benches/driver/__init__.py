"""The driver of scripts/bench. benches/README.md states the method."""
