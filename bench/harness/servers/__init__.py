"""How to start each system."""
