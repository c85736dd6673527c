/*
 * Solves a 7-point Laplacian with hypre's conjugate gradients, and checks against the known answer.
 *
 * usage: laplace SOLVES amg|diagonal
 */
#include <HYPRE.h>
#include <HYPRE_parcsr_ls.h>
#include <math.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SIDE 100
#define ROWS (SIDE * SIDE * SIDE)
#define TOLERANCE 1e-9
#define ERROR_MAX 1e-4

struct system {
    int first, last; /* this rank's rows */
    HYPRE_IJMatrix matrix;
    HYPRE_IJVector right, unknown;
};

static double answer(int row)
{
    return 1 + sin(row * 0.001) + row % 7 * 0.1;
}

static HYPRE_IJVector vector_new(const struct system *system)
{
    HYPRE_IJVector vector;

    HYPRE_IJVectorCreate(MPI_COMM_WORLD, system->first, system->last, &vector);
    HYPRE_IJVectorSetObjectType(vector, HYPRE_PARCSR);
    HYPRE_IJVectorInitialize(vector);
    return vector;
}

static void set_row(struct system *system, int row)
{
    int columns[7] = { row }, count = 1;
    double values[] = { 6, -1, -1, -1, -1, -1, -1 }, right = 0;

    for (int stride = 1; stride < ROWS; stride *= SIDE) {
        if (row / stride % SIDE > 0)
            columns[count++] = row - stride;
        if (row / stride % SIDE < SIDE - 1)
            columns[count++] = row + stride;
    }
    for (int i = 0; i < count; i++)
        right += values[i] * answer(columns[i]);
    HYPRE_IJMatrixSetValues(system->matrix, 1, &count, &row, columns, values);
    HYPRE_IJVectorSetValues(system->right, 1, &row, &right);
}

static void assemble(struct system *system)
{
    HYPRE_IJMatrixCreate(MPI_COMM_WORLD, system->first, system->last, system->first, system->last,
                         &system->matrix);
    HYPRE_IJMatrixSetObjectType(system->matrix, HYPRE_PARCSR);
    HYPRE_IJMatrixInitialize(system->matrix);
    system->right = vector_new(system);
    system->unknown = vector_new(system);
    for (int row = system->first; row <= system->last; row++)
        set_row(system, row);
    HYPRE_IJMatrixAssemble(system->matrix);
    HYPRE_IJVectorAssemble(system->right);
    HYPRE_IJVectorAssemble(system->unknown);
}

/* With the set-up, as in a simulation whose matrix changes at each step. */
static void solve(struct system *system, bool multigrid)
{
    HYPRE_Solver solver, amg = NULL;
    void *matrix, *right, *unknown;

    HYPRE_IJMatrixGetObject(system->matrix, &matrix);
    HYPRE_IJVectorGetObject(system->right, &right);
    HYPRE_IJVectorGetObject(system->unknown, &unknown);
    HYPRE_ParVectorSetConstantValues(unknown, 0);
    HYPRE_ParCSRPCGCreate(MPI_COMM_WORLD, &solver);
    HYPRE_ParCSRPCGSetTol(solver, TOLERANCE);
    HYPRE_ParCSRPCGSetTwoNorm(solver, true);
    if (multigrid) {
        HYPRE_BoomerAMGCreate(&amg);
        HYPRE_BoomerAMGSetMaxIter(amg, 1);
        HYPRE_BoomerAMGSetTol(amg, 0);
        HYPRE_ParCSRPCGSetPrecond(solver, HYPRE_BoomerAMGSolve, HYPRE_BoomerAMGSetup, amg);
    } else {
        HYPRE_ParCSRPCGSetPrecond(solver, HYPRE_ParCSRDiagScale, HYPRE_ParCSRDiagScaleSetup, NULL);
    }
    HYPRE_ParCSRPCGSetup(solver, matrix, right, unknown);
    HYPRE_ParCSRPCGSolve(solver, matrix, right, unknown);
    HYPRE_ParCSRPCGDestroy(solver);
    if (amg)
        HYPRE_BoomerAMGDestroy(amg);
}

/* Returns the sum of the solution. */
static double check(const struct system *system)
{
    double sum = 0, value;

    for (int row = system->first; row <= system->last; row++) {
        HYPRE_IJVectorGetValues(system->unknown, 1, &row, &value);
        if (!(fabs(value - answer(row)) < ERROR_MAX)) {
            fprintf(stderr, "laplace: row %d is %g, and not %g\n", row, value, answer(row));
            MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
        }
        sum += value;
    }
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

int main(int argc, char **argv)
{
    const long solves = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
    double fastest = INFINITY;
    int rank, ranks;

    if (solves < 1 || (strcmp(argv[2], "amg") != 0 && strcmp(argv[2], "diagonal") != 0)) {
        fputs("usage: laplace SOLVES amg|diagonal\n", stderr);
        return 2;
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    HYPRE_Init();

    struct system system = { .first = (int)((long)ROWS * rank / ranks),
                             .last = (int)((long)ROWS * (rank + 1) / ranks) - 1 };
    assemble(&system);
    for (long i = 0; i < solves; i++) {
        const double start = MPI_Wtime();
        solve(&system, strcmp(argv[2], "amg") == 0);
        fastest = fmin(fastest, MPI_Wtime() - start);
    }
    const double sum = check(&system);
    if (rank == 0)
        printf("step_seconds %g result %.15g\n", fastest, sum);

    HYPRE_IJMatrixDestroy(system.matrix);
    HYPRE_IJVectorDestroy(system.right);
    HYPRE_IJVectorDestroy(system.unknown);
    HYPRE_Finalize();
    return MPI_Finalize();
}
