"""Backup and restore of a standalone, as docs/operations.md describes them."""

import shutil

from backups import BACKED_UP, check_orders, fill_orders


def test_a_copy_of_the_data_folder_brings_back_messages_and_positions(start_broker, tmp_path):
    data, backup = tmp_path / "data", tmp_path / "backup"
    broker = start_broker()
    fill_orders(broker)
    assert broker.stop() == 0
    shutil.copytree(data, backup)

    broker = start_broker()
    assert broker.topic("orders").contents() == BACKED_UP
    broker.write("DELETE", f"{broker.topic('orders').path}?force=true")
    broker.topic("later").publish(b"lost")
    assert broker.stop() == 0

    shutil.rmtree(data)
    shutil.copytree(backup, data)
    broker = start_broker()
    assert broker.read("/persistent/public/default") == [broker.topic("orders").name]
    check_orders(broker)
