"""The rule that turns a model's outputs into a verdict. Each part saves itself."""
