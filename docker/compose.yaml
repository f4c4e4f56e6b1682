# docker compose -f docker/compose.yaml up --build
# For trying things out. Put ratings in the volume `data`, at the path that conf/nightly.toml names.
name: recsys-spark

x-jobs: &jobs
  build: { context: .., dockerfile: docker/Dockerfile, target: jobs }
  volumes: ["data:/data"]

services:
  master:
    <<: *jobs
    command: spark-class org.apache.spark.deploy.master.Master --host master --port 7077
    ports: ["127.0.0.1:8081:8080"]

  worker:
    <<: *jobs
    command: spark-class org.apache.spark.deploy.worker.Worker spark://master:7077 --cores 2 --memory 2g --work-dir /tmp/spark
    depends_on: [master]
    deploy: { replicas: 2 }

  airflow:
    build: { context: .., dockerfile: docker/Dockerfile, target: airflow }
    hostname: airflow
    depends_on: [master]
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["data:/data", "airflow:/home/recsys", "../conf:/opt/recsys-spark/conf:ro"]
    environment:
      AIRFLOW_CONN_SPARK_DEFAULT: '{"conn_type": "spark", "host": "spark://master", "port": 7077}'
      RECSYS_CONFIG: /opt/recsys-spark/conf/nightly.toml

volumes:
  data:
  airflow:
