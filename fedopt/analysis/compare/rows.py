"""Which methods a report shows, in what order and under what names."""

from collections.abc import Collection, Iterator, Sequence

from fedopt.analysis.compare.methods import method_order
from fedopt.analysis.compare.scenarios import Method, Scenario
from fedopt.analysis.options import ReportSettings
from fedopt.analysis.render.words import unknown_name
from fedopt.errors import FlagError


class MethodRows:
    """Applies `--methods` and `--rename` to the scenarios' methods."""

    def __init__(self, scenarios: Sequence[Scenario], asked: ReportSettings) -> None:
        methods = [method for scenario in scenarios for method in scenario.methods]
        methods.sort(key=lambda method: method_order(method.name))
        known = {name: None for method in methods for name in (method.name, method.family)}
        renamable = [*known, *filter(None, [asked.compare])]
        self._new_names = _parse_renames(asked.rename, renamable)
        self.compared_flag = self._new_names.get(asked.compare or "", asked.compare or "")
        """As it is shown."""
        aliases = {method: {method.name, method.family} for method in methods}
        for method in methods:
            self._rename(method)
            aliases[method] |= {method.name, method.family}
        if asked.methods:
            names = sorted({name for some in aliases.values() for name in some}, key=method_order)
            wanted = [name for text in asked.methods for name in _split(text, names)]
            methods = [method for name in wanted for method in methods if name in aliases[method]]
        self._methods = list(dict.fromkeys(methods))
        self.names = list(dict.fromkeys(method.name for method in methods))

    def _rename(self, method: Method) -> None:
        if method.name in self._new_names:
            method.family, method.note = self._new_names[method.name], ""
        else:
            method.family = self._new_names.get(method.family, method.family)

    def arrange(self, scenarios: Sequence[Scenario]) -> list[Scenario]:
        """The scenarios that still have a method, each with its own in order."""
        for scenario in scenarios:
            own = set(scenario.methods)
            scenario.methods = [method for method in self._methods if method in own]
            kept = set(scenario.runs)
            scenario.repeats = [pair for pair in scenario.repeats if pair[1] in kept]
            names = [method.name for method in scenario.methods]
            renamed = (name for name in self._new_names.values() if names.count(name) > 1)
            for name in renamed:
                raise FlagError("rename", f"would give {scenario.name} two rows called {name}.")
        return [scenario for scenario in scenarios if scenario.methods]


def _parse_renames(texts: Sequence[str], known: Collection[str]) -> dict[str, str]:
    new_names = {}
    for text in texts:
        # Either name may hold an equals sign, as in `FedProx (fedprox_mu=1)`.
        old = max((name for name in known if text.startswith(f"{name}=")), key=len, default=None)
        if old is None:
            raise unknown_name("rename", text.rpartition("=")[0], known, "method")
        if old in new_names:
            raise FlagError("rename", f"is given twice for {old}. Drop one.")
        new_names[old] = text.removeprefix(f"{old}=").strip()
        if not new_names[old]:
            raise FlagError("rename", f"gives {old} no name. Write OLD=NEW.")
    return new_names


def _split(text: str, known: Collection[str]) -> Iterator[str]:
    """The names between the commas. A name may hold commas of its own."""
    pieces = text.split(",")
    while pieces:
        for count in range(len(pieces), 0, -1):
            if (name := ",".join(pieces[:count]).strip()) in known:
                break
        else:
            raise unknown_name("methods", pieces[0].strip(), known, "method")
        yield name
        del pieces[:count]
