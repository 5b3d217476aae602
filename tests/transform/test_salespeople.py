import runpy

from pilake.cli.template import write_workspace


def test_the_example_credits_each_sale_to_the_territory_of_its_day(project):
    write_workspace(project.root, examples=True)
    folder = project.root / "examples/salespeople"
    generator = runpy.run_path(str(folder / "generate.py"))
    project.run("salespeople")
    generator["write_next_month"](folder)
    assert project.run("salespeople")["gold.sales_fact"].warnings == []

    expected = []
    for month in range(4):
        territories = {person["id"]: person["territory"] for person in generator["staff"](month)}
        expected += [(sale["id"], territories[sale["salesperson_id"]]) for sale in generator["sales"](month)]
    assert project.rows("SELECT id, territory FROM gold.sales_fact ORDER BY id") == expected
    assert project.rows("SELECT count(*) > 12, count(*) FILTER (_is_current) FROM silver.salespeople") == [(True, 11)]
    person = project.sql("FROM silver.salespeople WHERE id = 4 AND _is_current")[0]
    assert (person["name"], person["manager"]) == ("Vendedor 04", "Gerente A")
    assert person["contract"] in ("CLT", "PJ")
    assert person["monthly_pay"] in (3200, 4500, 6100)
    assert person["tenure_years"] == 2026 - person["hired_on"].year - (f"{person['hired_on']:%m%d}" > "0401")
