"""From presets, overrides and Python dicts to the settings of one run."""
