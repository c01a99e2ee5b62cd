C     As old programs are: fixed form, and buffers of several types.
      PROGRAM OLD
      IMPLICIT NONE
      INCLUDE 'mpif.h'
      INTEGER E, N, RANKS
      DOUBLE PRECISION X
      CHARACTER*20 NAME
      CALL MPI_INIT(E)
      N = 1
      X = 2
      CALL MPI_ALLREDUCE(N, RANKS, 1, MPI_INTEGER, MPI_SUM,
     &                   MPI_COMM_WORLD, E)
      CALL MPI_ALLREDUCE(MPI_IN_PLACE, X, 1, MPI_DOUBLE_PRECISION,
     &                   MPI_SUM, MPI_COMM_WORLD, E)
      IF (NINT(X) .NE. 2 * RANKS) STOP 1
      CALL MPI_GET_LIBRARY_VERSION(NAME, N, E)
      PRINT '(I0, 2A)', RANKS, ' ranks on ', NAME
      CALL MPI_FINALIZE(E)
      END
