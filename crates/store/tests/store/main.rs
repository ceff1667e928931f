mod crashes;
mod damage;
mod directory;
mod journal;
mod model;
mod rig;
mod space;
mod tampering;
