import torch

from tabs.encoder.embedding import look_up


def test_a_gradients_memory_is_used_again_only_once_nothing_refers_to_it():
    table = torch.nn.Parameter(torch.randn(9, 4))

    def gradient(word):
        return torch.autograd.grad(look_up(table, torch.tensor([word]), None).sum(), table)[0]

    kept_row, second = gradient(1)[1], gradient(2)
    address = second.data_ptr()
    del second
    third = gradient(3)
    assert third.data_ptr() == address
    assert kept_row.tolist() == [1] * 4
    assert third.sum(dim=1).tolist() == [0, 0, 0, 4, 0, 0, 0, 0, 0]
