from recsys_spark.engine.layout import Layout
from recsys_spark.engine.spark.blocks import SparkEngine


def test_maps_that_share_an_input_compute_it_once_in_one_task(spark):
    call_count = spark.sparkContext.accumulator(0)

    def create_block(block_index):
        call_count.add(1)
        return block_index + 1

    engine, layout = SparkEngine(spark), Layout.create_rowless(2)
    numbers, tens = engine.generate_blocks(create_block, layout), engine.generate_blocks(lambda index: 10, layout)
    products = tens.map(lambda ten, number: ten * number, numbers)
    differences = numbers.map(lambda number: -number).map(lambda *values: values, products, tens, numbers)
    assert differences.collect_values() == [(-1, 10, 10, 1), (-2, 20, 10, 2)]
    assert call_count.value == 2
