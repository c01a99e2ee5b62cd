/* LAMMPS, through the library that its `lmp` command calls: a Lennard-Jones liquid. */
#include "rows.h"

#define LAMMPS_LIB_MPI
#include <lammps/library.h>
#include <stdio.h>

enum { RUNS = 5, STEPS = 100 };

/* The lattice has four atoms a cell. */
static const char INPUT[] = "units lj\n"
                            "lattice fcc 0.8\n"
                            "variable side equal round((%zu/4)^(1/3))\n"
                            "region cube block 0 ${side} 0 ${side} 0 ${side}\n"
                            "create_box 1 cube\n"
                            "create_atoms 1 box\n"
                            "mass 1 1\n"
                            "velocity all create 1.5 2027 loop geom\n"
                            "pair_style lj/cut 2.5\n"
                            "pair_coeff 1 1 1 1\n"
                            "neighbor 0.3 bin\n"
                            "neigh_modify delay 0 every 1 check yes\n"
                            "fix thermostat all nvt temp 1 1 0.5\n"
                            "timestep 0.004\n"
                            "run 20 post no\n";

static void command(void *lammps, const char *text) {
    lammps_commands_string(lammps, text);
    if (lammps_has_error(lammps))
        fail("LAMMPS refused a command");
}

/* Microseconds a step. The row's size is the number of atoms. The number of steps is fixed, so that
 * every library ends with the same energy. */
static double liquid(const struct row *row) {
    char *arguments[] = {"lmp", "-screen", "none", "-log", "none", "-nocite"};
    void *lammps = lammps_open(sizeof arguments / sizeof *arguments, arguments, WORLD, NULL);
    if (!lammps)
        fail("LAMMPS did not start");
    char text[sizeof INPUT + 32];
    snprintf(text, sizeof text, INPUT, row->size);
    command(lammps, text);

    double seconds[RUNS];
    snprintf(text, sizeof text, "run %d pre no post no\n", STEPS);
    for (int i = 0; i < RUNS; i++) {
        largest(0); /* a barrier */
        double start = now();
        command(lammps, text);
        seconds[i] = largest(now() - start);
    }
    if (lammps_get_natoms(lammps) != (double)row->size)
        fail("the number of atoms is wrong");
    print_answer(lammps_get_thermo(lammps, "pe"));
    lammps_close(lammps);
    return percentile(seconds, RUNS, 50) / STEPS * 1e6;
}

const struct kind KINDS[] = {{"lammps", liquid}, {NULL, NULL}};
