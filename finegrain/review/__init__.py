"""The page on which a person names the proposed classes."""
