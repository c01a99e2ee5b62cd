! Runs on Weft's Fortran bindings and on those of MPICH and Open MPI, through mpif.h (-DHEADER), `mpi` (-DMODULE) or
! `mpi_f08` (-DF08). -DMPICH leaves out what MPICH 4.0 lacks or gets wrong; -DWEFT adds what the others lack.
#ifdef F08
#define HANDLE(kind) type(kind)
#define STATUS_TYPE type(MPI_Status)
#define FIELD(status, name) status%name
#else
#define HANDLE(kind) integer
#define STATUS_TYPE integer, dimension(MPI_STATUS_SIZE)
#define FIELD(status, name) status(name)
#endif
#define CHECK(condition) call check(condition, __LINE__)
#define WORD integer(MPI_ADDRESS_KIND)

module rules
#if defined(F08)
  use mpi_f08
  use iso_c_binding
#elif defined(MODULE)
  use mpi
#endif
  implicit none
#if !defined(F08) && !defined(MODULE)
  include 'mpif.h'
#endif
  integer :: rank, ranks, next, previous, e
  ! What the callbacks saw.
  integer :: heard = 0, frees = 0, cancels = 0
  WORD :: deleted = 0
  ! Too wide for a default integer.
  WORD, parameter :: wide = 2_MPI_ADDRESS_KIND**40

contains

  subroutine check(condition, line)
    logical :: condition
    integer :: line
    if (condition) return
    print '(a, i0, a, i0)', 'rank ', rank, ' failed at line ', line
    error stop
  end subroutine

  subroutine statuses_are_filled_or_ignored
    STATUS_TYPE :: status
    HANDLE(MPI_Request) :: requests(2)
    integer, asynchronous :: got
    integer :: n
    logical :: cancelled
    call MPI_Sendrecv(rank, 1, MPI_INTEGER, next, 7, got, 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, status, e)
    call MPI_Get_count(status, MPI_INTEGER, n, e)
    call MPI_Test_cancelled(status, cancelled, e)
    CHECK(got == previous .and. n == 1 .and. .not. cancelled)
    CHECK(FIELD(status, MPI_SOURCE) == previous .and. FIELD(status, MPI_TAG) == 7)
    call MPI_Barrier(MPI_COMM_WORLD, e)
    call MPI_Sendrecv_replace(got, 1, MPI_INTEGER, previous, 8, next, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE, e)
    CHECK(got == rank .and. FIELD(MPI_STATUS_IGNORE, MPI_TAG) /= 8)
    call MPI_Irecv(got, 1, MPI_INTEGER, previous, 9, MPI_COMM_WORLD, requests(1), e)
    call MPI_Isend(rank, 1, MPI_INTEGER, next, 9, MPI_COMM_WORLD, requests(2), e)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, e)
    CHECK(got == previous .and. requests(1) == MPI_REQUEST_NULL)
  end subroutine

  subroutine markers_keep_their_meaning
    HANDLE(MPI_Comm) :: ring
    HANDLE(MPI_Datatype) :: absolute
    integer, volatile :: total
    integer :: sources, targets
    logical :: weighted
    WORD :: address(1)
    total = rank + 1
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
    CHECK(total == ranks * (ranks + 1) / 2)
    total = rank + 5
    call MPI_Get_address(total, address(1), e)
    call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute, e)
    call MPI_Type_commit(absolute, e)
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD, e)
    call MPI_Type_free(absolute, e)
    CHECK(total == 5)
    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [previous], MPI_UNWEIGHTED, 1, [next], MPI_UNWEIGHTED, &
                                        MPI_INFO_NULL, .false., ring, e)
    call MPI_Dist_graph_neighbors_count(ring, sources, targets, weighted, e)
    CHECK(sources == 1 .and. targets == 1 .and. .not. weighted)
    call MPI_Comm_free(ring, e)
  end subroutine

  subroutine fortran_s_types_reduce
    logical :: truths(2)
    complex(kind(1d0)) :: z
    double precision :: pair(2)
    truths = [.true., rank == 0]
    call MPI_Allreduce(MPI_IN_PLACE, truths, 2, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD, e)
    CHECK(truths(1) .and. .not. truths(2))
    z = (0, 2)
    call MPI_Allreduce(MPI_IN_PLACE, z, 1, MPI_DOUBLE_COMPLEX, MPI_PROD, MPI_COMM_WORLD, e)
    CHECK(z == (0, 2)**ranks)
    pair = [-rank, rank]
    call MPI_Allreduce(MPI_IN_PLACE, pair, 1, MPI_2DOUBLE_PRECISION, MPI_MINLOC, MPI_COMM_WORLD, e)
    CHECK(pair(2) == ranks - 1)
  end subroutine

#ifdef F08
  subroutine keep_left(from, to, n, datatype)
    type(c_ptr), value :: from, to
    integer :: n
    type(MPI_Datatype) :: datatype
    integer, pointer :: left(:), right(:)
    call c_f_pointer(from, left, [n])
    call c_f_pointer(to, right, [n])
#else
  subroutine keep_left(left, right, n, datatype)
    integer :: n, datatype, left(n), right(n)
#endif
    CHECK(datatype == MPI_INTEGER)
    right = left
  end subroutine

  subroutine an_operation_gets_its_operands_in_order
    HANDLE(MPI_Op) :: op
    integer :: values(3)
    call MPI_Op_create(keep_left, .false., op, e)
    values = [1, 2, 3] + 10 * rank
    call MPI_Allreduce(MPI_IN_PLACE, values, 3, MPI_INTEGER, op, MPI_COMM_WORLD, e)
    CHECK(all(values == [1, 2, 3]))
    call MPI_Op_free(op, e)
  end subroutine

  subroutine add_state(comm, key, state, old, new, flag, code)
    HANDLE(MPI_Comm) :: comm
    integer :: key, code
    WORD :: state, old, new
    logical :: flag
    CHECK(comm == MPI_COMM_WORLD)
    new = old + state
    flag = .true.
    code = MPI_SUCCESS
  end subroutine

  subroutine note_deletion(comm, key, old, state, code)
    HANDLE(MPI_Comm) :: comm
    integer :: key, code
    WORD :: old, state
    deleted = old
    code = MPI_SUCCESS
  end subroutine

  subroutine attributes_are_integers
    HANDLE(MPI_Comm) :: copy
    HANDLE(MPI_Datatype) :: twin
    integer :: key
    logical :: found
    WORD :: word
    WORD, save :: state = 3
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, word, found, e)
    CHECK(found .and. word >= 32767 .and. word <= huge(key))
    call MPI_Comm_create_keyval(add_state, note_deletion, key, state, e)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, key, wide, e)
    call MPI_Comm_dup(MPI_COMM_WORLD, copy, e)
    call MPI_Comm_get_attr(copy, key, word, found, e)
    CHECK(found .and. word == wide + 3)
    call MPI_Comm_free(copy, e)
    CHECK(deleted == wide + 3)
    call MPI_Comm_delete_attr(MPI_COMM_WORLD, key, e)
    CHECK(deleted == wide)
    call MPI_Comm_free_keyval(key, e)

    call MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, key, state, e)
    call MPI_Type_set_attr(MPI_REAL, key, -wide, e)
    call MPI_Type_dup(MPI_REAL, twin, e)
    call MPI_Type_get_attr(twin, key, word, found, e)
    CHECK(found .and. word == -wide)
    call MPI_Type_free(twin, e)
    call MPI_Type_delete_attr(MPI_REAL, key, e)
    call MPI_Type_free_keyval(key, e)
  end subroutine

#ifndef F08
  subroutine mpi_1_s_attributes_are_default_integers
    integer :: key, copy, number
    logical :: found
    WORD :: word
    call MPI_Attr_get(MPI_COMM_WORLD, MPI_IO, number, found, e)
    CHECK(found .and. number == MPI_ANY_SOURCE)
    call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, key, 0, e)
    call MPI_Attr_put(MPI_COMM_WORLD, key, -17, e)
    call MPI_Comm_dup(MPI_COMM_WORLD, copy, e)
    call MPI_Attr_get(copy, key, number, found, e)
    CHECK(found .and. number == -17)
    call MPI_Comm_get_attr(MPI_COMM_WORLD, key, word, found, e)
    CHECK(found .and. word == -17)
    call MPI_Comm_free(copy, e)
    call MPI_Attr_delete(MPI_COMM_WORLD, key, e)
    call MPI_Keyval_free(key, e)
  end subroutine
#endif

  subroutine hear(comm, code)
    HANDLE(MPI_Comm) :: comm
    integer :: code, ignored
    CHECK(comm == MPI_COMM_WORLD)
    call MPI_Error_class(code, heard, ignored)
  end subroutine

  subroutine a_handler_hears_of_errors
    HANDLE(MPI_Errhandler) :: handler
    call MPI_Comm_create_errhandler(hear, handler, e)
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler, e)
    call MPI_Errhandler_free(handler, e)
    call MPI_Send(rank, 1, MPI_INTEGER, ranks, 0, MPI_COMM_WORLD, e)
    CHECK(e /= MPI_SUCCESS .and. heard == MPI_ERR_RANK)
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL, e)
  end subroutine

  subroutine describe_work(state, status, code)
    WORD :: state
    STATUS_TYPE :: status
    integer :: code
    FIELD(status, MPI_TAG) = int(state)
    call MPI_Status_set_elements(status, MPI_INTEGER, 4, code)
  end subroutine

  subroutine free_work(state, code)
    WORD :: state
    integer :: code
    frees = frees + int(state)
    code = MPI_SUCCESS
  end subroutine

  subroutine cancel_work(state, complete, code)
    WORD :: state
    logical :: complete
    integer :: code
    CHECK(.not. complete)
    cancels = cancels + int(state)
    code = MPI_SUCCESS
  end subroutine

  subroutine a_generalized_request_calls_back
    HANDLE(MPI_Request) :: request
    STATUS_TYPE :: status
    integer :: n
    WORD, save :: state = 6
    call MPI_Grequest_start(describe_work, free_work, cancel_work, state, request, e)
    call MPI_Cancel(request, e)
    call MPI_Grequest_complete(request, e)
    call MPI_Wait(request, status, e)
    call MPI_Get_count(status, MPI_INTEGER, n, e)
    CHECK(FIELD(status, MPI_TAG) == 6 .and. n == 4 .and. frees == 6 .and. cancels == 6)
  end subroutine

  subroutine indices_count_from_one
    HANDLE(MPI_Request) :: requests(3)
    STATUS_TYPE :: status
    integer, asynchronous :: got(3)
    integer :: which, n, indices(3)
    logical :: done
    requests = MPI_REQUEST_NULL
    call MPI_Irecv(got(2), 1, MPI_INTEGER, rank, 2, MPI_COMM_WORLD, requests(2), e)
    call MPI_Irecv(got(3), 1, MPI_INTEGER, rank, 3, MPI_COMM_WORLD, requests(3), e)
    call MPI_Send(rank, 1, MPI_INTEGER, rank, 3, MPI_COMM_WORLD, e)
    call MPI_Waitany(3, requests, which, status, e)
    CHECK(which == 3 .and. requests(3) == MPI_REQUEST_NULL .and. requests(2) /= MPI_REQUEST_NULL)
    call MPI_Send(rank, 1, MPI_INTEGER, rank, 2, MPI_COMM_WORLD, e)
    call MPI_Waitsome(3, requests, n, indices, MPI_STATUSES_IGNORE, e)
    CHECK(n == 1 .and. indices(1) == 2)
    call MPI_Testany(3, requests, which, done, status, e)
#ifndef MPICH
    CHECK(done .and. which == MPI_UNDEFINED)
#endif
  end subroutine

  subroutine strings_are_padded_with_blanks
    HANDLE(MPI_Info) :: info
    character(MPI_MAX_OBJECT_NAME) :: name
    character(12) :: value
    integer :: n
    logical :: found
    call MPI_Comm_set_name(MPI_COMM_WORLD, 'all of us   ', e)
    name = repeat('x', len(name))
    call MPI_Comm_get_name(MPI_COMM_WORLD, name, n, e)
    CHECK(name == 'all of us' .and. n == 9)
    call MPI_Info_create(info, e)
    call MPI_Info_set(info, 'colour  ', 'dark red ', e)
    call MPI_Info_get(info, 'colour', len(value), value, found, e)
    CHECK(found .and. value == 'dark red')
#ifdef WEFT
    call MPI_Info_get(info, 'size', len(value), value, found, e)
    CHECK(.not. found .and. value == 'dark red')
    n = 4
    call MPI_Info_get_string(info, '  colour', n, value, found, e)
    CHECK(found .and. value == 'dark' .and. n == 8)
#endif
    call MPI_Info_free(info, e)
    CHECK(info == MPI_INFO_NULL)
  end subroutine

  subroutine arrays_of_datatypes_go_both_ways
    HANDLE(MPI_Datatype) :: pair, parts(2), types(ranks)
    HANDLE(MPI_Comm) :: ring
    integer :: numbers(3), ones(ranks), sent(ranks), got(ranks), i
    WORD :: offsets(2)
    logical :: periods(1)
    offsets = [0, 4]
    call MPI_Type_create_struct(2, [1, 1], offsets, [MPI_INTEGER, MPI_REAL], pair, e)
    call MPI_Type_get_contents(pair, 3, 2, 2, numbers, offsets, parts, e)
    CHECK(parts(1) == MPI_INTEGER .and. parts(2) == MPI_REAL .and. offsets(2) == 4)
    call MPI_Type_free(pair, e)
    types = MPI_INTEGER
    ones = 1
    sent = rank
    call MPI_Alltoallw(sent, ones, [(4 * i, i = 0, ranks - 1)], types, got, ones, [(4 * i, i = 0, ranks - 1)], &
                       types, MPI_COMM_WORLD, e)
    CHECK(all(got == [(i, i = 0, ranks - 1)]))
    call MPI_Cart_create(MPI_COMM_WORLD, 1, [ranks], [.true.], .false., ring, e)
    call MPI_Cart_get(ring, 1, numbers, periods, ones, e)
    CHECK(periods(1) .and. ones(1) == rank)
#if !defined(MPICH) || !defined(F08)
    call MPI_Neighbor_alltoallw(sent, [1, 1], offsets, types, got, [1, 1], offsets, types, ring, e)
    CHECK(got(1) == previous .and. got(2) == next)
#endif
    call MPI_Comm_free(ring, e)
  end subroutine

  subroutine windows_and_files_have_handles_too
    use iso_c_binding
    HANDLE(MPI_Win) :: window
    HANDLE(MPI_File) :: file
    integer, pointer, volatile :: cell
    integer :: all_ranks(ranks), i
    WORD :: word
    logical :: found
#if defined(F08) || defined(MODULE) && !defined(MPICH)
    type(c_ptr) :: base
#else
    WORD :: base
#endif
    call MPI_Win_allocate(4_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, window, e)
    call c_f_pointer(transfer(base, c_null_ptr), cell)
    call MPI_Win_fence(0, window, e)
    call MPI_Put(rank, 1, MPI_INTEGER, next, 0_MPI_ADDRESS_KIND, 1, MPI_INTEGER, window, e)
    call MPI_Win_fence(0, window, e)
    call MPI_Win_get_attr(window, MPI_WIN_SIZE, word, found, e)
    CHECK(cell == previous .and. found .and. word == 4)
    call MPI_Win_free(window, e)
    call MPI_File_open(MPI_COMM_WORLD, 'ranks.bin  ', MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, &
                       MPI_INFO_NULL, file, e)
    call MPI_File_write_ordered(file, rank, 1, MPI_INTEGER, MPI_STATUS_IGNORE, e)
    call MPI_Barrier(MPI_COMM_WORLD, e)
    call MPI_File_read_at(file, 0_MPI_OFFSET_KIND, all_ranks, ranks, MPI_INTEGER, MPI_STATUS_IGNORE, e)
    call MPI_File_close(file, e)
    CHECK(all(all_ranks == [(i, i = 0, ranks - 1)]) .and. file == MPI_FILE_NULL)
  end subroutine

  subroutine a_detached_buffer_and_its_neighbours_are_left_alone
    character(1000), save :: room
    integer :: n
#ifdef F08
    type(c_ptr) :: detached
#else
    integer :: detached(2) = 7
#endif
    call MPI_Buffer_attach(room, len(room), e)
    call MPI_Buffer_detach(detached, n, e)
    CHECK(n == len(room))
#if !defined(F08) && !defined(MPICH)
    CHECK(all(detached == 7))
#endif
  end subroutine

  subroutine functions_give_values
    integer :: n
    CHECK(MPI_Wtime() > 0 .and. MPI_Wtick() < 1)
#ifndef MPICH
    CHECK(MPI_Aint_add(wide, wide) == 2 * wide)
#endif
#ifndef MPICH
    call MPI_Sizeof([(1d0, 2d0), (3d0, 4d0)], n, e)
    CHECK(n == 16)
#endif
  end subroutine

#ifdef HEADER
  subroutine mpi_1_s_addresses_are_default_integers
    integer :: strided, extents(2)
    extents = -1
    call MPI_Type_hindexed(2, [1, 1], [4, 12], MPI_INTEGER, strided, e)
    call MPI_Type_extent(strided, extents(1), e)
    CHECK(all(extents == [12, -1]))
    call MPI_Type_free(strided, e)
  end subroutine
#endif

#ifdef F08
  subroutine an_array_section_travels_in_place
    integer :: grid(4, 3)
    grid = rank
    call MPI_Bcast(grid(2, :), 3, MPI_INTEGER, ranks - 1, MPI_COMM_WORLD)
    CHECK(all(grid(2, :) == ranks - 1) .and. all(grid(3, :) == rank))
  end subroutine
#endif
end module

program bindings
  use rules
  implicit none
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: library
  integer :: length
  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  next = modulo(rank + 1, ranks)
  previous = modulo(rank - 1, ranks)
  call statuses_are_filled_or_ignored
  call markers_keep_their_meaning
  call fortran_s_types_reduce
  call an_operation_gets_its_operands_in_order
  call attributes_are_integers
  call a_handler_hears_of_errors
  call a_generalized_request_calls_back
#if !defined(MPICH) || !defined(F08)
  call indices_count_from_one
#endif
  call strings_are_padded_with_blanks
  call arrays_of_datatypes_go_both_ways
  call windows_and_files_have_handles_too
  call a_detached_buffer_and_its_neighbours_are_left_alone
  call functions_give_values
#ifdef HEADER
  call mpi_1_s_addresses_are_default_integers
#endif
#ifdef F08
  call an_array_section_travels_in_place
#else
  call mpi_1_s_attributes_are_default_integers
#endif
  call MPI_Get_library_version(library, length, e)
  if (rank == 0) print '(i0, 2a)', ranks, ' ranks on ', library(:min(length, 20))
  call MPI_Finalize(e)
end program
