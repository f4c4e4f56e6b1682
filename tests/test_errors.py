import pytest

from recsys_spark.errors import InputError, format_flag, format_setting, use_command_line_syntax


@pytest.mark.parametrize(
    ("formatter", "arguments", "command_line", "python"),
    [
        (format_setting, ("header", True), "--set header=true", "header=True"),
        (format_setting, ("date_order", "day-first"), "--set date_order=day-first", 'date_order="day-first"'),
        (
            format_setting,
            ("events", {"view": 1, "a b": 2}),
            """--set 'events = {view = 1, "a b" = 2}'""",
            'events={"view": 1, "a b": 2}',
        ),
        (format_flag, ("user_attributes",), "--user-attributes", "user_attributes="),
        (format_flag, ("split", "random"), "--split random", 'split="random"'),
        (format_flag, ("overwrite", True), "--overwrite", "overwrite=True"),
    ],
)
def test_remedies_use_the_syntax_of_the_caller(formatter, arguments, command_line, python):
    with use_command_line_syntax():
        assert formatter(*arguments) == command_line
    assert formatter(*arguments) == python


@pytest.mark.parametrize("text", ["has the item ' size=large'", "exports/a --draft.csv is empty", "id '--set x=true'"])
def test_user_text_in_a_message_is_unchanged(text):
    assert str(InputError(text)) == text
