"""A table that is empty for want of consent says so."""

from pilake.cli.template import write_workspace
from tests.privacy.people import ANA, BIA, consent, register


def test_the_vaccines_example_says_why_it_is_empty_even_when_it_is_skipped(project):
    write_workspace(project.root, examples=True)
    register(project, "purposes", ("vaccinations", "vaccine_study", "consent"))
    for skipped in (False, True):
        report = project.run("vaccines")["silver.vaccinations"]
        assert bool(report.skipped) == skipped
        assert any("'vaccine_study'. Add consents with `pilake privacy import" in text for text in report.warnings)


def test_a_later_load_of_strangers_is_no_warning(clinic):
    clinic.declare({"t": clinic.table(incremental=True, write="append")}, mode="incremental")
    consent(clinic.project, ANA)
    assert clinic.load((1, ANA, "Ana", "Recife"))["silver.t"].warnings == []
    assert clinic.load((2, BIA, "Bia", "Olinda"))["silver.t"].warnings == []
    assert clinic.rows() == [(1, "Ana")]
