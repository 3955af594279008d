//! `deny exec` holds at any depth.

use toolgate_sandboxes::Op;

use crate::support::everywhere;

#[test]
fn a_denied_command_does_not_start_by_any_name() {
    everywhere(|world| {
        world.deny(r#"deny exec "touch marker *""#);
        let ran = world.bash(
            "exec 2>/dev/null
             touch marker; sh -c 'env touch marker'; ln -s /bin/touch alias; ./alias marker; (exec -a other touch marker)
             echo '#!/bin/touch marker' >script; chmod +x script; ./script
             python3 -ISc \"import os; os.execve(os.open('/bin/touch', 0), ['touch', 'marker'], {})\"
             touch other",
        );
        ran.prints("").was_refused(Op::Exec, "touch marker");
        assert!(!world.has("marker") && world.has("other"));
    });
}

#[test]
fn a_long_command_line_is_read_to_its_end() {
    everywhere(|world| {
        world.deny(r#"deny exec "echo *" with "--last""#);
        let script = "long=$(printf %100000s); /bin/echo \"$long\" {1..500} | wc -w; /bin/echo \"$long\" {1..500} --last 2>/dev/null || echo no";
        world
            .bash(script)
            .prints("500\nno")
            .was_refused(Op::Exec, "echo");
    });
}
