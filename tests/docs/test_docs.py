import re

import pytest

from tests.docs.generated import DOCS, TABLES, regenerated


@pytest.mark.parametrize("page", TABLES)
def test_generated_tables_are_current(page):
    assert (DOCS / page).read_text() == regenerated(page), "run `make docs`"


def test_links_between_pages_lead_somewhere():
    for page in [*DOCS.glob("*.md"), DOCS.parent / "README.md", DOCS.parent / "schemas/README.md"]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links {target}"
