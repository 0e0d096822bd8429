"""Drop from docstrings the reStructuredText that Markdown can't show."""

import re
from typing import Any

import griffe

MATH_BLOCK = r"^\.\. math::\n(?:\n| {4}.*\n)+"
SIMPLE_TABLE = r"^=+ +=+\n(?:.+\n)+?=+ +=+$"


class WithoutSphinxMath(griffe.Extension):
    """Remove equations and tables written for Sphinx. The manual's own pages state them."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Edit one object's docstring."""
        if obj.docstring:
            obj.docstring.value = re.sub(
                f"{MATH_BLOCK}|{SIMPLE_TABLE}", "", obj.docstring.value, flags=re.MULTILINE
            )
