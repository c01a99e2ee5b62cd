/* PETSc: Poisson's equation on a grid, by conjugate gradients with Jacobi's preconditioner. */
#include "rows.h"

#include <petscdmda.h>
#include <petscksp.h>

#define TRY(call) PetscCallAbort(WORLD, call)

struct system {
    KSP solver;
    Vec load, solution;
};

static Mat laplacian(DM grid) {
    Mat matrix;
    DMDALocalInfo own;
    TRY(DMCreateMatrix(grid, &matrix));
    TRY(DMDAGetLocalInfo(grid, &own));
    for (PetscInt j = own.ys; j < own.ys + own.ym; j++) {
        for (PetscInt i = own.xs; i < own.xs + own.xm; i++) {
            /* PETSc leaves out a column with a negative index. */
            PetscInt east = i + 1 < own.mx ? i + 1 : -1, north = j + 1 < own.my ? j + 1 : -1;
            MatStencil points[] = {{.i = i, .j = j},
                                   {.i = i - 1, .j = j},
                                   {.i = east, .j = j},
                                   {.i = i, .j = j - 1},
                                   {.i = i, .j = north}};
            PetscScalar weights[] = {4, -1, -1, -1, -1};
            TRY(MatSetValuesStencil(matrix, 1, points, 5, points, weights, INSERT_VALUES));
        }
    }
    TRY(MatAssemblyBegin(matrix, MAT_FINAL_ASSEMBLY));
    TRY(MatAssemblyEnd(matrix, MAT_FINAL_ASSEMBLY));
    return matrix;
}

static void repeat_solve(void *state, long iterations) {
    const struct system *system = state;
    for (long i = 0; i < iterations; i++)
        TRY(KSPSolve(system->solver, system->load, system->solution));
}

/* Milliseconds a solve. The row's size is the grid's side. */
static double poisson(const struct row *row) {
    PetscInt side = (PetscInt)row->size;
    struct system system;
    DM grid;
    PC preconditioner;
    TRY(PetscInitializeNoArguments());
    TRY(DMDACreate2d(WORLD, DM_BOUNDARY_NONE, DM_BOUNDARY_NONE, DMDA_STENCIL_STAR, side, side,
                     PETSC_DECIDE, PETSC_DECIDE, 1, 1, NULL, NULL, &grid));
    TRY(DMSetUp(grid));
    Mat matrix = laplacian(grid);
    TRY(MatCreateVecs(matrix, &system.solution, &system.load));
    TRY(VecSet(system.load, 1));
    TRY(KSPCreate(WORLD, &system.solver));
    TRY(KSPSetOperators(system.solver, matrix, matrix));
    TRY(KSPSetType(system.solver, KSPCG));
    TRY(KSPGetPC(system.solver, &preconditioner));
    TRY(PCSetType(preconditioner, PCJACOBI));
    TRY(KSPSetTolerances(system.solver, 1e-10, 0, 1e5, 10000));
    TRY(KSPSetErrorIfNotConverged(system.solver, PETSC_TRUE));

    double seconds = seconds_per_iteration(repeat_solve, &system);
    PetscReal norm;
    TRY(VecNorm(system.solution, NORM_2, &norm));
    print_answer(norm);

    TRY(KSPDestroy(&system.solver));
    TRY(VecDestroy(&system.load));
    TRY(VecDestroy(&system.solution));
    TRY(MatDestroy(&matrix));
    TRY(DMDestroy(&grid));
    TRY(PetscFinalize());
    return seconds * 1e3;
}

const struct kind KINDS[] = {{"petsc", poisson}, {NULL, NULL}};
