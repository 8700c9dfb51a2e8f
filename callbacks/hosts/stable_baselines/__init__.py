"""The host for Stable-Baselines3."""
