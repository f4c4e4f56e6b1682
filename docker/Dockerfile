# docker build -f docker/Dockerfile -t recsys-spark .
FROM python:3.11-slim-bookworm AS jobs
RUN apt-get update \
 && apt-get install -y --no-install-recommends openjdk-17-jre-headless libgomp1 procps \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home --uid 1000 recsys \
 && install -d -o recsys /data
WORKDIR /opt/recsys-spark
COPY pyproject.toml constraints.txt README.md ./
COPY docker/install.sh docker/compile-kernels.sh docker/
COPY recsys_spark recsys_spark
COPY jobs jobs
COPY conf conf
RUN PIP_NO_CACHE_DIR=1 docker/install.sh /opt/venv
ENV PATH=/opt/venv/bin:$PATH \
    PYSPARK_PYTHON=/opt/venv/bin/python \
    SPARK_HOME=/opt/venv/lib/python3.11/site-packages/pyspark \
    SPARK_SCALA_VERSION=2.13
USER recsys
WORKDIR /data
# numba ignores a cache that its user cannot write, so that user compiles the kernels.
ENV NUMBA_CACHE_DIR=/home/recsys/.cache/numba
RUN /opt/recsys-spark/docker/compile-kernels.sh
CMD ["recsys-spark", "--help"]

# The same, with Airflow in an environment of its own.
FROM jobs AS airflow
USER root
COPY docker/airflow.txt /opt/recsys-spark/docker/
RUN /usr/local/bin/python -m venv /opt/airflow \
 && /opt/airflow/bin/pip install --no-cache-dir --quiet -r /opt/recsys-spark/docker/airflow.txt
ENV PATH=$PATH:/opt/airflow/bin \
    AIRFLOW__CORE__DAGS_FOLDER=/opt/recsys-spark/jobs/dags \
    AIRFLOW__CORE__LOAD_EXAMPLES=false
USER recsys
CMD ["airflow", "standalone"]

FROM jobs
