import pytest

from tests.faults.test_pairs import assert_each_recall_sees_its_write


@pytest.mark.timeout(900)
async def test_ten_thousand_recalls_each_see_the_write_before_them(cluster):
    await assert_each_recall_sees_its_write(cluster, 10_000, pause=0.02)
