import pyarrow as pa
import pytest

from pilake.cli.results import print_result
from pilake.errors import ConfigError


def test_two_columns_of_one_name_are_refused_in_json_and_kept_in_csv(capsys):
    joined = pa.table([[1], [2]], names=["id", "id"])
    with pytest.raises(ConfigError, match="Two columns are called `id`"):
        print_result(joined.to_reader(), "json")
    print_result(joined.to_reader(), "csv")
    assert capsys.readouterr().out == "id,id\n1,2\n"
