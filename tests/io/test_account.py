import pytest
from accounts import logs, set_aside

from ambigp.io.account import Account

pytestmark = pytest.mark.filterwarnings("error")


def test_each_reason_is_logged_once_with_its_count_and_first_place():
    account = Account("f", "span", "task")
    account.set_aside("no label", [4])
    account.set_aside("never happened", [])
    account.set_aside("no label", [7, 7])
    with logs() as records:
        account.close(total=5, used=2)
    (message,) = (record.getMessage() for record in records)
    assert message == "f: set aside 3 of 5 spans: no label (first at task 4)"
    assert set_aside(records, "span") == 3


def test_what_needs_attention_is_a_warning_too():
    account = Account("f", "row")
    account.set_aside("unreadable", [2], attention=True)
    with logs("unreadable"), pytest.warns(UserWarning, match="1 of 3 rows: unreadable"):
        account.close(total=3, used=2)


def test_a_record_that_vanished_is_a_fault():
    with pytest.raises(RuntimeError, match="of 3 rows, 2 were used and 0 set aside"):
        Account("f", "row").close(total=3, used=2)
