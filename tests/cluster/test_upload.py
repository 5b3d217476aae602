import shutil

PIPELINE = "bronze:\n  sales: {source: file, path: 'data/vendas 2026/*.csv'}\n"


def test_an_uploaded_file_is_found_under_the_same_path_where_the_workspace_lacks_it(any_lake):
    any_lake.write("data/vendas 2026/março #1+%.csv", "id\n1\n2\n")
    any_lake.write("data/vendas 2026/.hidden.csv", "id\n3\n")
    any_lake.write("data/empty.txt", "")
    any_lake.pipeline("sales", PIPELINE)
    assert "and 1 more" in any_lake.cli("upload", "data").stdout
    shutil.rmtree(any_lake.root / "data")
    any_lake.run("sales")
    assert any_lake.rows("SELECT id, _source FROM bronze.sales ORDER BY 1") == [
        (n, "data/vendas 2026/março #1+%.csv") for n in (1, 2)
    ]


def test_a_file_from_elsewhere_needs_a_place_and_removal_needs_a_yes(project, tmp_path):
    (tmp_path / "a.csv").write_text("id\n1\n")
    assert "--to" in project.cli("upload", tmp_path / "a.csv").stderr
    assert project.cli("upload", tmp_path / "a.csv", "--to", "../up").returncode == 2
    project.cli("upload", tmp_path / "a.csv", "--to", "data/x")
    project.cli("upload", tmp_path / "a.csv", "--to", "data/xy")
    assert project.cli("upload", "--remove", "data/x").returncode == 2
    assert "data/x/a.csv" in project.cli("upload").stdout
    project.cli("upload", "--remove", "data/x", "--yes")
    listed = project.cli("upload").stdout
    assert "data/x/a.csv" not in listed and "data/xy/a.csv" in listed


def test_secrets_and_missing_files_upload_nothing(project):
    project.settings({"SECRET": "x"})
    project.write("data/a.csv", "id\n1\n")
    assert "holds secrets" in project.cli("upload", "data", ".env").stderr
    assert "There is no" in project.cli("upload", "data", "typo").stderr
    assert "a.csv" not in project.cli("upload").stdout
