"""References to Spark columns by their literal names."""

from pyspark.sql import Column
from pyspark.sql import functions as F


def quote_name(name: str) -> str:
    """Return the column `name` as SQL, whatever dots or backticks it has."""
    return "`" + name.replace("`", "``") + "`"


def get_column(name: str) -> Column:
    return F.col(quote_name(name))
