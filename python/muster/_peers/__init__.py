"""Tagged messages between the ranks of a job, as items.proto describes them."""
