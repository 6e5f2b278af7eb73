"""What the rules of `tiny.py` cannot work out, by model type."""

# The model's class, where the auto mappings give none or the wrong one.
CLASSES = {}

# Arguments for the full-size config, where its defaults are incomplete or turn a layer off.
DEFAULTS = {}

# Fields that keep their full-size value.
KEEP = {}

# Fields to set after shrinking, also when the config is nested in another. `...` drops a field,
# so that the config derives it again.
OVERRIDES = {}
