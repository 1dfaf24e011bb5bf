"""Choosing a settings class by its name."""

from collections.abc import Iterator
from typing import Any, Generic

from finegrain.config.settings import S
from finegrain.runtime.errors import InputError, suggest


class Registry(Generic[S]):
    """Settings classes by the default of their `tag` field."""

    def __init__(self, what: str, tag: str, *classes: type[S]) -> None:
        self.what, self.tag = what, tag
        self._classes: dict[str, type[S]] = {}
        for cls in classes:
            self.register(cls)

    def register(self, cls: type[S]) -> type[S]:
        name = cls.model_fields[self.tag].default
        if not isinstance(name, str):
            raise InputError(f'{cls.__name__}: give it a name, as in `{self.tag}: str = "mine"`.')
        taken = self._classes.get(name, cls)
        # The same class may come again, as when a notebook cell is run twice.
        if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
            raise InputError(f"{cls.__name__}: the {self.what} '{name}' exists already. Choose another name.")
        self._classes[name] = cls
        return cls

    def __iter__(self) -> Iterator[str]:
        return iter(self._classes)

    def __getitem__(self, name: str) -> type[S]:
        return self._classes[name]

    def parse(self, value: Any) -> S:
        """Settings from a bare name, or from a mapping that holds the name."""
        if type(value) in self._classes.values():
            return value
        data = {self.tag: value} if isinstance(value, str) else value
        if not isinstance(data, dict) or not isinstance(name := data.get(self.tag), str):
            raise ValueError(f"write {{{self.tag}: ...}} with one of: {', '.join(self)}.")
        if name not in self._classes:
            raise ValueError(
                f"there is no {self.what} '{name}'. {suggest(name, self)} One of your own needs --plugin FILE.py."
            )
        return self._classes[name].model_validate(data)
