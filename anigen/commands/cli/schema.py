"""What Hydra and --help know of a command's settings, which comes from their classes.

A command's module names them: `SETTINGS` is a class, or a list such as `describe` gives, and a function `groups` may
give such a list for each option of each group. The first setting of an option tells the command which it is.
conf/<command>.yaml then lists `settings` among its defaults.
"""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from hydra.core.config_store import ConfigStore

from anigen.runtime.settings import Setting, describe, nested

type Groups = Mapping[str, Mapping[str, list[Setting]]]  # by group and option


@dataclass(frozen=True)
class Schema:
    settings: list[Setting]
    groups: Groups

    @classmethod
    def of(cls, module: str) -> Self:
        command = importlib.import_module(module)
        listed = command.SETTINGS
        found = describe(listed) if isinstance(listed, type) else list(listed)
        groups: Groups = getattr(command, "groups", dict)()
        return cls([each for each in found if each.name.partition(".")[0] not in groups], groups)

    def register(self) -> None:
        store = ConfigStore.instance()
        store.store("settings", nested({each.name: each.default for each in self.settings}), replace=True)
        for group, options in self.groups.items():
            for name, settings in options.items():
                store.store(name, nested({each.name: each.default for each in settings}), group, replace=True)
