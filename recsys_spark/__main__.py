from recsys_spark.cli.app import main

main()
