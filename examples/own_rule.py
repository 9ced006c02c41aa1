"""A selection rule of your own, on made-up data: python examples/own_rule.py"""

import torch
from torch.nn.functional import cross_entropy

import tabs

torch.manual_seed(0)
words = torch.multinomial(1 / torch.arange(1.0, 501), 2000 * 8, replacement=True).view(2000, 8)  # many are rare
labels = torch.randint(5, (500,))[words]
encoder, head = torch.nn.Embedding(500, 32), torch.nn.Linear(32, 5)
optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr=0.02)


@torch.no_grad()
def worth_training(epoch: int) -> torch.Tensor:
    """The rule: sentences with a word that the teacher gets wrong, or with two that split its draws."""
    features = encoder(words)
    teacher = tabs.Teacher.from_linear(head, features)
    votes = teacher.vote(features, labels, seed=epoch)
    split_words = (votes.token_frequency < 0.9).sum(dim=1)
    return (votes.disagrees | (split_words >= 2)).nonzero().flatten()


for epoch in range(5):
    chosen = worth_training(epoch)
    for batch in chosen[torch.randperm(len(chosen))].split(32):
        optimizer.zero_grad()
        cross_entropy(head(encoder(words[batch])).mT, labels[batch], reduction="sum").backward()
        optimizer.step()
    accuracy = (head(encoder(words)).argmax(dim=-1) == labels).float().mean().item()
    print(f"epoch {epoch + 1}: {len(chosen)} of {len(words)} sentences, accuracy {accuracy:.3f}")
