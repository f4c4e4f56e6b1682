"""The SQL of docs/nightly.md, on a PostgreSQL server of the test's own."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

STAGE = 'CREATE TABLE recommendations_staging AS SELECT 1 AS "user", {} AS item, 1 AS "rank";'


@pytest.fixture
def sql():
    if not (initdb := next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)):
        pytest.skip("PostgreSQL is not installed")
    row_indices = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root

    def run(program, *arguments):
        return subprocess.check_output(
            [initdb.with_name(program), *arguments], user=row_indices, cwd=directory, text=True
        )

    with tempfile.TemporaryDirectory() as directory:
        if row_indices:
            shutil.chown(directory, row_indices)
        run("initdb", "data")
        run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", f"-k {directory} -h ''")
        yield lambda text: run("psql", "-h", directory, "-qAt", "-v", "ON_ERROR_STOP=1", "-c", text, "postgres")
        run("pg_ctl", "stop", "-D", "data")


def read_documented_sql():
    return re.search(r"```sql\n(.*?)```", Path("docs/nightly.md").read_text(), re.DOTALL)[1]


def test_empty_staging_table_keeps_the_previous_rows(sql):
    sql(STAGE.format(7) + read_documented_sql())
    sql("DELETE FROM recommendations_staging")
    with pytest.raises(subprocess.CalledProcessError):
        sql(read_documented_sql())
    assert sql("SELECT item FROM recommendations") == "7\n"


def test_reloading_keeps_grants_and_views(sql):
    load = read_documented_sql()
    sql(STAGE.format(7) + load)
    sql("CREATE ROLE site; GRANT SELECT ON recommendations TO site; CREATE VIEW top AS TABLE recommendations")
    sql("DROP TABLE IF EXISTS recommendations_staging;" + STAGE.format(8) + load)
    assert sql("SET ROLE site; SELECT item FROM recommendations") == "8\n" == sql("SELECT item FROM top")
