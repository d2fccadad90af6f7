"""A Griffe extension that fits the API reference to the way our docstrings are written."""

from itertools import groupby

import griffe


class Reference(griffe.Extension):
    """Prepare the docstring of each public name."""

    def on_package(self, *, pkg, **_):
        """Visit what `gs`, `gs.safe` and `gs.theory` export."""
        for module in (pkg, pkg["safe"], pkg["theory"]):
            for alias in module.members.values():
                if alias.is_alias and alias.target_path.startswith("gainsmith."):
                    _prepare(alias.final_target)


def _prepare(item):
    if item.docstring is None:
        return
    sections = item.docstring.parsed
    for section in sections:
        if isinstance(section, griffe.DocstringSectionParameters):
            # Griffe splits an entry such as "starts, seed", and gives both the first one's default.
            section.value = [
                griffe.DocstringParameter(", ".join(x.name for x in group), description=text)
                for text, group in groupby(section.value, lambda x: x.description)
            ]
    if item.is_class and {"NamedTuple", "IntEnum"} & set(map(str, item.bases)):
        # These have no signature to show their fields.
        fields = [f"`{x.name}`" for x in item.attributes.values() if "property" not in x.labels]
        sections.insert(1, griffe.DocstringSectionText(f"Fields: {', '.join(fields)}."))
