"""Session startup: worker paths, version checks and the JVM launch."""

import sysconfig

import pyspark
import pytest

from recsys_spark import InputError
from recsys_spark.cli.worker import remove_redundant_archives
from recsys_spark.engine.spark.cluster import check_versions

SITE_PACKAGES = sysconfig.get_path("purelib")
PIP_ARCHIVE = f"{pyspark.__path__[0]}/python/lib/pyspark.zip"
CLUSTER_ARCHIVE = "/opt/spark/python/lib/pyspark.zip"


def test_worker_drops_the_archive_of_an_installed_pyspark():
    assert remove_redundant_archives([PIP_ARCHIVE, SITE_PACKAGES]) == [SITE_PACKAGES]


def test_worker_keeps_the_pyspark_archive_of_the_cluster():
    assert remove_redundant_archives([CLUSTER_ARCHIVE, SITE_PACKAGES]) == [CLUSTER_ARCHIVE, SITE_PACKAGES]


def test_worker_keeps_the_archive_if_it_is_the_only_pyspark():
    assert remove_redundant_archives([PIP_ARCHIVE]) == [PIP_ARCHIVE]


@pytest.mark.parametrize(("spark_version", "java_version"), [("3.5.1", "17"), ("4.0.0", "21")])
def test_supported_versions_are_accepted(spark_version, java_version):
    check_versions(spark_version, java_version)


def test_spark_3_on_java_21_is_rejected():
    with pytest.raises(InputError, match="Set JAVA_HOME to a Java 17"):
        check_versions("3.5.1", "21")
