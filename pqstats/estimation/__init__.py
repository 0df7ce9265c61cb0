"""The backward recursion, its stage models, penalties and solvers. Arrays only.

The notation is that of docs/mathematics.md. "The paper" is Song, Wang, Zeng and Kosorok (2015),
Penalized Q-learning for dynamic treatment regimens, *Statistica Sinica* 25.

Shapes
------
Every array of a trial or a fit has a leading *batch* axis, and has rows or profiles last. A batch
is one study, several studies of one shape, or resamples of one study. The axis has length 1 where
the whole batch shares the array. Clusters and nuisance models belong to a lone study, and have no
such axis. A row stands for `Trial.count` patients.
"""
