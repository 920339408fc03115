# Changes nothing. The keys of a file of yours, chosen with trainer=NAME, replace the method's.
