# The replication, cut down to run in a minute.
seeds: 48
paper:
  sweep:
    grids: [{updates: [summed batch, mean batch], constant: null}]
  recovery: {choices: []}
post:
  other_split: {splits: 2}
  sweep:
    grids:
      - {rule: [as written, only base 3, as coded], data: [UCI's Iris]}
      - {rule: [as coded], data: [Fisher's Iris]}
contest:
  repeats: 2
  trials: 8
  contestants: [{rule: Fixed}, {rule: Adam, group: standard, is_reference: true}, {rule: Gaussian, group: documents}]
  tasks:
    xor: {method_seeds: 3}
    iris: {method_seeds: 1, setup: {epochs: 100}}
    wine: null
    breast_cancer: null
    digits: null
